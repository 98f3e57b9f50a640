//! What runs one kind of action.

use std::sync::Arc;

use super::work::{Ending, Work};

/// Runs actions of the kind `A`. Each kind has one implementation.
pub trait Executor<A: ?Sized> {
    /// Makes one attempt. It calls [`Work::report_started`] when the work begins, and obeys a stop and the timeout.
    ///
    /// An error is the reason why the attempt failed. The caller reports the result, and catches a panic.
    fn run(&self, work: &Arc<Work>, action: &A) -> impl Future<Output = Result<Ending, String>> + Send;
}
