//! Stores a value as JSON inside bincode, so that its type can gain fields with no new format version.

use alloc::string::String;
use alloc::sync::Arc;
use core::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A shared value that is stored as JSON. A field that is added later needs only `#[serde(default)]`.
#[derive(Debug)]
pub struct JsonEncoded<T>(Arc<T>);

impl<T> JsonEncoded<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }

    pub fn into_inner(self) -> T
    where
        T: Clone,
    {
        Arc::unwrap_or_clone(self.0)
    }
}

impl<T> Clone for JsonEncoded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for JsonEncoded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Serialize> Serialize for JsonEncoded<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&*self.0).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for JsonEncoded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self::new).map_err(serde::de::Error::custom)
    }
}
