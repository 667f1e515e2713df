//! The log and the state machine, on sled, against openraft's own suite.

use std::sync::Arc;

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::{Machine, Runtime, Types, log::Log};
use crate::{disk::Folder, replica::Replica};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let disk = Arc::new(Folder(dir.path().into()));
        let log = Log::open(&*disk, None, Arc::default(), |_| Ok(())).unwrap();
        let machine = Machine::new(disk, Arc::default(), Arc::new(Replica::new(10)));
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_storage_keeps_openrafts_contract() {
    Runtime::scope(0, Suite::test_all(Fresh)).await.unwrap();
}
