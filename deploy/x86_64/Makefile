# `sam build` runs this from the root of the project. It tells make nothing of the architecture, so each has a folder.
build-Function:
	@bash deploy/build x86_64 "$$ARTIFACTS_DIR"
