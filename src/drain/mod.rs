//! Emptying nodes, for a step and for an undo.
