# The primary. It is named by its id, so that removing a tag does not take its protection away.
instance:
  instanceType: r6i.xlarge
  disableApiTermination: true
  securityGroups: [db-internal, monitoring]
  iamInstanceProfile: database
  tags: {Env: prod, Role: db-primary}
# A wrong type is corrected only in this window, since that takes a stop.
restart: {days: [sun], from: "02:00", to: "04:00", timeZone: Europe/Berlin}
