"""The dashboard: plain pages and forms, which one small script keeps up to date."""
