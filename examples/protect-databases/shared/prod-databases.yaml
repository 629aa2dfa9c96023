# No production database can be stopped or terminated by accident, or take its data with it.
match:
  tags: {Env: prod, Role: "db-*"}
instance:
  disableApiTermination: true
  disableApiStop: true
  instanceInitiatedShutdownBehavior: stop
  deleteOnTermination:
    /dev/sdf: false
  requiredTags: [CostCenter]
