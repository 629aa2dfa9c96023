# The primary database. It is declared by id, so it stays protected even if someone removes its tags.
instance:
  instanceType: r6i.xlarge
  disableApiTermination: true
  securityGroups: [db-internal, monitoring]
  iamInstanceProfile: database
  tags: {Env: prod, Role: db-primary}
# Changing the instance type needs a stop. undrift may restart the instance only in this window.
restart: {days: [sun], from: "02:00", to: "04:00", timeZone: Europe/Berlin}
