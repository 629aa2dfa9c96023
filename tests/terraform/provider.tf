# Copied into each configuration. The endpoint and the credentials come from the environment.
terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

provider "aws" {
  skip_metadata_api_check = true
  max_retries             = 1
  default_tags {
    tags = { ManagedBy = "tofu" }
  }
}

# The test raises this between its applies.
variable "step" {
  type = number
}

locals {
  role   = "arn:aws:iam::444455556666:role"
  policy = "arn:aws:eks::aws:cluster-access-policy/AmazonEKS"
}
