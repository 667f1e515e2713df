//! What the command, the API servers and the agents agree on about images.
