//! Values, encoded as MessagePack. It describes itself, so any serde type can be read back and tools can show it.

mod exact;
mod extension;
mod msgpack;
pub(crate) mod render;
pub(crate) mod scalar;

pub(crate) use msgpack::{PAIR, pack, unpack};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a map may emit as a value: any serde type that owns its data.
pub trait Value: Serialize + DeserializeOwned + 'static {}

impl<V: Serialize + DeserializeOwned + 'static> Value for V {}

/// What [`emit`](crate::typed::Emitter::emit) takes for a value `V`: `V` or `&V`, `&str` for a `String`, and `&[T]` for
/// a `Vec<T>`. A borrowed value is copied only if the job has a combiner.
pub trait IntoValue<V>: Serialize {
    /// The value itself.
    fn into_value(self) -> V;
}

impl<V: Value> IntoValue<V> for V {
    #[inline]
    fn into_value(self) -> V {
        self
    }
}

impl<V: Value + Clone> IntoValue<V> for &V {
    #[inline]
    fn into_value(self) -> V {
        self.clone()
    }
}

impl IntoValue<String> for &str {
    fn into_value(self) -> String {
        self.to_owned()
    }
}

impl<T: Value + Clone> IntoValue<Vec<T>> for &[T] {
    fn into_value(self) -> Vec<T> {
        self.to_vec()
    }
}
