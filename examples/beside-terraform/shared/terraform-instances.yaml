# Give each field one owner. Terraform keeps the type, the groups and its own tags. For what is
# declared here, give its aws_instance:
#   lifecycle { ignore_changes = [disable_api_termination, tags["Backup"]] }
match:
  tags: {ManagedBy: terraform}
instance:
  disableApiTermination: true
  tags: {Backup: daily}
