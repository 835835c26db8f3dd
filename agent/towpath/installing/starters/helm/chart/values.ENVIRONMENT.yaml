settings:
  ENVIRONMENT: "$environment"
