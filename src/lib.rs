//! An OCI registry pull-through proxy.
