//! What actors say to one another, and Neutron's topics, methods and objects.
