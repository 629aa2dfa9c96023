variable "name" {}
variable "hops" {}
variable "token" {}

resource "aws_instance" "this" {
  ami           = "ami-00000000000000001"
  instance_type = "t3.micro"
  user_data     = "TOKEN=${var.token}"
  tags          = { Name = var.name, Licence = var.token }
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = var.hops
  }
}
