# Cloud Custodian's way to say what DOCUMENT in account.py says.
vars:
  filters: &filters
    - "tag:Managed": "true"
    - or:
        - {type: value, key: "tag:Owner", op: ne, value: platform}
        - {type: value, key: MetadataOptions.HttpTokens, op: ne, value: required}
  actions: &actions
    - {type: tag, key: Owner, value: platform}
    - {type: set-metadata-access, tokens: required}

policies:
  - name: event
    resource: aws.ec2
    mode:
      type: cloudtrail
      role: arn:aws:iam::123456789012:role/custodian
      events:
        - source: ec2.amazonaws.com
          event: DeleteTags
          ids: "requestParameters.resourcesSet.items[].resourceId"
    filters: *filters
    actions: *actions

  - name: sweep
    resource: aws.ec2
    mode:
      type: periodic
      role: arn:aws:iam::123456789012:role/custodian
      schedule: rate(1 hour)
    filters: *filters
    actions: *actions
