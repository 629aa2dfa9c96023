# Step 1 exists before undrift knows of it. Step 2 changes, creates, replaces and destroys.

variable "token" {
  default   = "a-secret-of-the-test"
  sensitive = true
}

module "node" {
  source   = "./node"
  for_each = var.step == 1 ? { "eu.web" = 1, old = 1 } : { "eu.web" = 2, new = 3 }
  name     = each.key
  hops     = each.value
  token    = var.token
}

resource "aws_eks_access_entry" "ops" {
  cluster_name      = "staging"
  principal_arn     = "${local.role}/ops"
  kubernetes_groups = var.step == 1 ? ["ops"] : ["ops", "oncall"]
  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_eks_access_policy_association" "ops" {
  cluster_name  = "staging"
  principal_arn = aws_eks_access_entry.ops.principal_arn
  policy_arn    = "${local.policy}EditPolicy"
  access_scope {
    type       = "namespace"
    namespaces = var.step == 1 ? ["web", "api"] : ["web"]
  }
}

# Its output is unknown in a plan, as the ARN of a new role is.
resource "terraform_data" "admin" {
  for_each = toset([var.step == 1 ? "leaver" : "joiner"])
  input    = "${local.role}/${each.key}"
}

resource "aws_eks_access_entry" "admin" {
  for_each      = terraform_data.admin
  cluster_name  = "staging"
  principal_arn = each.value.output
}

resource "aws_eks_access_policy_association" "admin" {
  for_each      = terraform_data.admin
  cluster_name  = "staging"
  principal_arn = aws_eks_access_entry.admin[each.key].principal_arn
  policy_arn    = "${local.policy}ClusterAdminPolicy"
  access_scope {
    type = "cluster"
  }
}
