"""One adapter for each framework. Import the one you use, such as `ccs_adapters.crewai`."""
