"""The fold from decisions to figures for each queue and class, and the report files."""
