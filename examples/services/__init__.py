"""Small services with several users, one for each framework. They run offline."""
