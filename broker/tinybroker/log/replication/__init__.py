"""Replicated logs: ISR, high watermark, leader epochs and follower fetching. Internal."""
