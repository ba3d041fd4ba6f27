"""What operators ask of the controller: topics, settings, ACLs, users and quotas."""
