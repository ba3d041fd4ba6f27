"""What the pods of the Helm chart run: `tinybroker-pod`."""
