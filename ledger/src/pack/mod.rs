//! Evidence that travels: entries with their proofs, which verify with the public key alone.
