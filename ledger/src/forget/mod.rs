//! Erasure, retention and holds.
