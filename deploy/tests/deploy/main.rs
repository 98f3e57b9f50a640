//! The files of this folder, tried for real.

mod local_cluster;
