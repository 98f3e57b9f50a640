//! The engine's behaviour, under a clock that the tests set.

mod alerts;
mod bench;
mod chains;
mod definitions;
mod firing;
mod locks;
mod outcomes;
mod placement;
mod storage;
