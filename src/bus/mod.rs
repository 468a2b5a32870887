//! Neutron's topics over two transports: in memory, and RabbitMQ.
