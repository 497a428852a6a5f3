"""One self-contained HTML page: the findings, and a timeline with a lane for each agent."""
