# Protects production databases from an accidental stop or termination, and keeps their data volume after one.
match:
  tags: {Env: prod, Role: "db-*"}
instance:
  disableApiTermination: true
  disableApiStop: true
  instanceInitiatedShutdownBehavior: stop
  deleteOnTermination:
    /dev/sdf: false
  requiredTags: [CostCenter]
