# A second state. Step 2 fails half-way, and step 3 takes back what failed.

# EC2 refuses the metadata service over IPv6 on a t2, but the provider saves the update as done.
resource "aws_instance" "legacy" {
  ami           = "ami-00000000000000001"
  instance_type = "t2.micro"
  tags          = { Name = "legacy" }
  metadata_options {
    http_protocol_ipv6          = var.step == 2 ? "enabled" : "disabled"
    http_put_response_hop_limit = var.step == 2 ? 5 : 1
  }
}

# The sandbox's instance batch-1, which no state manages.
resource "aws_ec2_tag" "batch" {
  count       = var.step == 1 ? 0 : 1
  resource_id = "i-0ba70000000000003"
  key         = "CostCenter"
  value       = "42"
}
