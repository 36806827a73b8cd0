//! Origin tables against a model in which every byte remembers all the places where it has lain.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs_state::{ChunkId, Extent};

use super::{ExtentOrigin, OriginTable};

fn id(era: u64, serial: u64, number: u64) -> ChunkId {
    ChunkId::from_u128(u128::from(era) << 64 | u128::from(serial << 20 | number))
}

fn find(table: &OriginTable, extent: Extent) -> Option<u32> {
    let mut table = table.clone();
    table.narrow(|chunk| chunk == extent.chunk);
    table.by_chunk().find_map(|origins| ExtentOrigin::find(origins, &extent))
}

#[test]
fn a_table_finds_just_the_runs_that_its_chunk_has_however_often_they_were_moved() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pasts = BTreeMap::<ChunkId, Vec<BTreeSet<(ChunkId, u32)>>>::new();
        pasts.extend((0..3).map(|serial| (id(rng.u64(..), serial, 0), vec![BTreeSet::new(); 12])));
        let mut tables = BTreeMap::<ChunkId, (u32, OriginTable)>::new();
        for serial in 3..9 {
            let start_of = |chunk| tables.get(&chunk).map_or(0, |(length, _)| *length);
            let mut part = || {
                let (chunk, bytes) = rng.choice(&pasts).unwrap();
                let start = rng.u32(..bytes.len() as u32);
                Extent::new(*chunk, start_of(*chunk) + start, rng.u32(1..=bytes.len() as u32 - start), 0)
            };
            let sources = [part(), part(), part(), part()];
            let places = |extent: Extent| extent.in_chunk().map(move |offset| (extent.chunk, offset));
            let past = |(chunk, offset): (ChunkId, u32)| {
                &pasts[&chunk][(offset - start_of(chunk)) as usize] | &BTreeSet::from([(chunk, offset)])
            };
            let bytes: Vec<_> = sources.into_iter().flat_map(places).map(past).collect();
            let (length, table) = OriginTable::decode(&OriginTable::new(&sources, &tables).encode()).unwrap();
            for (chunk, old) in &pasts {
                for (start, length) in (0..old.len() as u32).zip([1, 2, 5].into_iter().cycle()) {
                    let extent = Extent::new(*chunk, start_of(*chunk) + start, length, 0);
                    let is_at = |run: &[BTreeSet<_>]| run.iter().zip(places(extent)).all(|(was, at)| was.contains(&at));
                    match find(&table, extent) {
                        Some(position) => assert!(is_at(&bytes[position as usize..][..length as usize]), "seed {seed}"),
                        None => assert!(!bytes.windows(length as usize).any(is_at), "seed {seed}"),
                    }
                }
            }
            let chunk = id(rng.u64(..2), serial, (1 << 20) - 1);
            pasts.insert(chunk, bytes);
            tables.insert(chunk, (length, table));
        }
    }
}

#[test]
fn the_encoding_never_changes_and_a_record_costs_six_bytes() {
    let records = |count: u64| (0..count).map(|number| Extent::new(id(7, 100 + 3 * number, 0), 0, 40, 0));
    let encoded = |count| OriginTable::new(&Vec::from_iter(records(count)), &BTreeMap::new()).encode();
    assert_eq!(encoded(2), b"CMor\x01\0\x1b\0\0\0\x50\0\0\0\x0e\xc8\x01\0\0\x50\0\0\x06\0\0\0\0");
    assert_eq!(encoded(1002).len() - encoded(2).len(), 6000);
    let bytes = encoded(2);
    assert!((0..bytes.len()).all(|length| OriginTable::decode(&bytes[..length]).is_err()));
}
