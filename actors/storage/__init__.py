"""What is stored, the interface of a store, and the actor that batches writes to it."""
