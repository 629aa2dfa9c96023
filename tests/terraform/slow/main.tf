# A third state, whose apply waits between its two tags until it is interrupted.

resource "aws_ec2_tag" "first" {
  resource_id = "i-0ba70000000000003"
  key         = "First"
  value       = "done"
}

resource "terraform_data" "wait" {
  depends_on = [aws_ec2_tag.first]
  provisioner "local-exec" {
    command = "touch waiting && exec sleep 300"
  }
}

resource "aws_ec2_tag" "second" {
  depends_on  = [terraform_data.wait]
  resource_id = "i-0ba70000000000003"
  key         = "Second"
  value       = "never reached"
}
