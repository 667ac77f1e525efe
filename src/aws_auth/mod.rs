//! The aws-auth ConfigMap, read as the authenticator reads it and edited entry by entry.
