//! Each role's supervision tree: the one place where tree shapes are written.
