//! deploy/kubernetes, against a real API server and the real programs.

mod admission;
mod manifests;
mod node;
mod running;
