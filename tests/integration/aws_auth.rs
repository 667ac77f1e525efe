//! aws_auth.
