//! Taking many things a few at a time.

use futures_util::{StreamExt, stream};

/// Runs these a few at a time, and gives their results in order.
pub(super) async fn together<T>(futures: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(futures).buffered(12).collect().await
}

/// Runs them all, though some fail, and gives the first failure.
pub(super) async fn attempt_all<E>(
    futures: impl IntoIterator<Item = impl Future<Output = Result<(), E>>>,
) -> Result<(), E> {
    together(futures).await.into_iter().collect()
}

/// Cuts items, each with the calls that it costs, into pieces of at most `calls` calls and `most`
/// items. An item that costs more has a piece to itself.
pub(super) fn cut<T>(items: impl IntoIterator<Item = (T, usize)>, calls: usize, most: usize) -> Vec<Vec<T>> {
    let mut pieces: Vec<Vec<T>> = Vec::new();
    let mut spent = 0;
    for (item, cost) in items {
        match pieces.last_mut().filter(|piece| piece.len() < most && spent + cost <= calls) {
            Some(piece) => piece.push(item),
            None => {
                pieces.push(vec![item]);
                spent = 0;
            }
        }
        spent += cost;
    }
    pieces
}
