"""One module per DVC stage. What a module imports is the code that its stage depends on."""
