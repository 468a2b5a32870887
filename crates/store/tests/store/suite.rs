use std::{collections::BTreeSet, rc::Rc, thread};

use isospin_lab::Result;
use isospin_store::{Change, Document, Error, Index, Key, Space, Store, Tx};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Thing {
    id: String,
    label: String,
    count: u32,
    seat: Option<u128>,
    parent: Option<String>,
}

impl Thing {
    const BY_LABEL: Key<Self> = Key::new("label");
    const SEATS: Space<Self> = Space::new("seats");
}

impl Document for Thing {
    const KIND: &'static str = "thing";

    fn id(&self) -> String {
        self.id.clone()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_LABEL, &self.label);
        self.seat.iter().for_each(|seat| index.claim(&Thing::SEATS, seat));
        self.parent.iter().for_each(|parent| index.refer::<Self>(parent));
    }
}

fn thing(id: &str) -> Thing {
    Thing { id: id.into(), ..Thing::default() }
}

fn in_parallel<T: Send>(stores: &[Store], work: impl Fn(usize, &Store) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = stores.iter().enumerate().map(|(n, store)| scope.spawn(move || work(n, store))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The `urls` lead to one empty database.
pub fn run(urls: &[String]) -> Result<()> {
    // Each store stands for a server; all of them migrate the empty database at once. The first two share a URL.
    let stores: Vec<Store> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..6).map(|n| scope.spawn(move || Store::open(&urls[n / 2 % urls.len()], 2, &[]))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<_, Error>>()
    })?;
    text_is_kept_and_compared_exactly(&stores[0])?;
    a_failure_leaves_nothing(&stores[0])?;
    constraints_hold(&stores[0])?;
    changes_are_net(&stores[0])?;
    changes_are_told_from_a_mark(&stores[0])?;
    a_shared_document_is_parsed_once_and_stays_current(&stores[0])?;
    a_reader_sees_one_snapshot(&stores)?;
    a_repeated_search_is_current(&stores)?;
    a_transaction_sees_its_own_keys(&stores[0])?;
    no_update_is_lost(&stores)?;
    locks_exclude(&stores)?;
    each_number_is_given_once(&stores)?;
    the_outbox_keeps_order(&stores[0])
}

fn text_is_kept_and_compared_exactly(store: &Store) -> Result<()> {
    let long = "é".repeat(100_000);
    let labels = ["web", "WEB", "web ", "wéb", "🕸", "nul\0", "'; DROP TABLE isospin_keys; --", "%", &long];
    let things = labels.map(|label| Thing { label: label.into(), ..thing(label) });
    store.write(|tx| things.iter().try_for_each(|thing| tx.insert(thing)))?;
    for thing in things {
        assert!(store.read(|tx| tx.find(Thing::BY_LABEL, &thing.label))? == [thing.clone()]);
        store.write(|tx| tx.update(&Thing { label: "moved".into(), ..thing.clone() }))?;
        assert_eq!(store.read(|tx| tx.count(Thing::BY_LABEL, &thing.label))?, 0);
    }
    let many: Vec<Thing> =
        (0..1100).map(|n| Thing { label: format!("{n}"), ..thing(&format!("many-{n:04}")) }).collect();
    store.write(|tx| many.iter().try_for_each(|thing| tx.insert(thing)))?;
    assert!(store.read(|tx| tx.find_any(Thing::BY_LABEL, 0..1100))? == many);
    assert!(store.read(|tx| tx.scan::<Thing>("many-0007", 2))? == many[7..9]);
    Ok(())
}

fn a_failure_leaves_nothing(store: &Store) -> Result<()> {
    let doomed = |tx: &Tx| tx.insert(&thing("doomed")).and_then(|()| tx.outbox_push("doomed", ""));
    assert!(store.write(|tx| doomed(tx).and(Err::<(), _>(Error::Other("no".into())))).is_err());
    assert!(thread::scope(|scope| scope.spawn(|| store.write(|tx| doomed(tx).map(|()| panic!()))).join()).is_err());
    assert!(store.read(doomed).is_err(), "a reader cannot write");
    assert_eq!(store.write(|tx| Ok::<_, Error>((tx.get::<Thing>("doomed")?, tx.outbox_len("doomed")?)))?, (None, 0));
    Ok(())
}

fn constraints_hold(store: &Store) -> Result<()> {
    let refused = |outcome| matches!(outcome, Err(Error::Conflict(_)));
    let parent = Thing { seat: Some(u128::MAX), ..thing("parent") };
    let child = Thing { parent: Some("parent".into()), ..thing("child") };
    assert!(refused(store.write(|tx| tx.insert(&child))));
    store.write(|tx| tx.insert(&parent).and_then(|()| tx.insert(&child)))?;
    assert!(refused(store.write(|tx| tx.update(&Thing { seat: parent.seat, ..child.clone() }))));
    assert!(refused(store.write(|tx| tx.delete(&parent))));
    store.write(|tx| tx.delete(&child).and_then(|()| tx.delete(&parent)))?;
    assert_eq!(store.read(|tx| tx.holder(&Thing::SEATS, u128::MAX))?, None);
    Ok(())
}

fn a_transaction_sees_its_own_keys(store: &Store) -> Result<()> {
    let labelled = |id, label: &str| Thing { label: label.into(), ..thing(id) };
    store.write(|tx| {
        tx.insert(&labelled("own-1", "counted"))?;
        assert_eq!(tx.count(Thing::BY_LABEL, "counted")?, 1);
        tx.insert(&labelled("own-2", "listed"))?;
        assert_eq!(tx.find_ids(Thing::BY_LABEL, ["listed"])?, ["own-2"]);
        tx.insert(&labelled("own-3", "found"))?;
        assert_eq!(tx.find(Thing::BY_LABEL, "found")?, [labelled("own-3", "found")]);
        tx.insert(&labelled("own-4", "passing"))?;
        tx.update(&labelled("own-4", "lasting"))?;
        tx.insert(&labelled("own-5", "passing"))?;
        tx.delete(&thing("own-5"))?;
        tx.insert(&labelled("own-6", "lasting"))
    })?;
    assert_eq!(store.read(|tx| tx.find_ids(Thing::BY_LABEL, ["passing", "lasting"]))?, ["own-4", "own-6"]);
    assert_eq!(store.read(|tx| tx.count(Thing::BY_LABEL, "passing"))?, 0);
    Ok(())
}

fn a_repeated_search_is_current(stores: &[Store]) -> Result<()> {
    let red = |id| Thing { label: "red".into(), ..thing(id) };
    let search = |tx: &Tx| tx.find(Thing::BY_LABEL, "red");
    stores[0].write(|tx| [red("red-1"), red("red-2"), thing("latch")].iter().try_for_each(|it| tx.insert(it)))?;
    Ok(stores[0].write(|tx| {
        assert_eq!(search(tx)?.len(), 2);
        tx.lock::<Thing>("red-1")?;
        tx.lock::<Thing>("red-2")?;
        assert_eq!(search(tx)?.len(), 2);
        tx.insert(&red("red-3"))?;
        tx.update(&thing("red-1"))?;
        tx.delete(&red("red-2"))?;
        assert_eq!(search(tx)?, [red("red-3")]);
        if !stores[1].has_one_writer() {
            stores[1].write(|other| other.insert(&red("red-4")))?;
            tx.lock_shared::<Thing>("latch")?;
            assert_eq!(search(tx)?, [red("red-3"), red("red-4")], "a lock shows what others have done");
        }
        Ok::<_, Error>(())
    })?)
}

fn changes_are_told_from_a_mark(store: &Store) -> Result<()> {
    let counted = |count| Thing { count, ..thing("marked") };
    let change = |before: Option<u32>, after| Change { before: before.map(counted), after: Some(counted(after)) };
    Ok(store.write(|tx| {
        tx.insert(&counted(1))?;
        let first = tx.mark();
        assert!(!tx.has_changed_since(first) && tx.changes_since::<Thing>(first)?.is_empty());
        tx.update(&counted(2))?;
        tx.update(&counted(3))?;
        let second = tx.mark();
        tx.update(&counted(1))?;
        assert!(tx.has_changed_since(second) && tx.changes_since::<Thing>(first)?.is_empty());
        assert_eq!((tx.changes_since(second)?, tx.changes()?), (vec![change(Some(3), 1)], vec![change(None, 1)]));
        tx.delete(&counted(1))
    })?)
}

fn changes_are_net(store: &Store) -> Result<()> {
    let counted = |id, count| Thing { count, ..thing(id) };
    store.write(|tx| ["changed", "restored", "deleted"].iter().try_for_each(|id| tx.insert(&thing(id))))?;
    let changes = store.write(|tx| {
        for (id, count) in [("changed", 1), ("changed", 2), ("restored", 1), ("restored", 0), ("fleeting", 1)] {
            tx.put(&counted(id, count))?;
        }
        tx.delete(&thing("fleeting"))?;
        tx.delete(&thing("deleted"))?;
        tx.changes::<Thing>()
    })?;
    let change = |id, after| Change { before: Some(thing(id)), after };
    assert_eq!(changes, [change("changed", Some(counted("changed", 2))), change("deleted", None)]);
    Ok(())
}

fn a_shared_document_is_parsed_once_and_stays_current(store: &Store) -> Result<()> {
    store.write(|tx| {
        let shared = || tx.shared::<Thing>("shared");
        assert_eq!(shared()?, None);
        tx.insert(&thing("shared"))?;
        assert!(Rc::ptr_eq(&shared()?.unwrap(), &shared()?.unwrap()));
        tx.update(&Thing { count: 1, ..thing("shared") })?;
        assert_eq!(shared()?.unwrap().count, 1);
        tx.delete(&thing("shared"))?;
        assert_eq!(shared()?, None);
        Ok(())
    })
}

fn a_reader_sees_one_snapshot(stores: &[Store]) -> Result<()> {
    let seen = stores[0].read(|tx| {
        let before = tx.count(Thing::BY_LABEL, "late")?;
        stores[1].write(|tx| tx.insert(&Thing { label: "late".into(), ..thing("late") }))?;
        Ok::<_, Error>([before, tx.count(Thing::BY_LABEL, "late")?])
    })?;
    assert_eq!(seen, [0, 0]);
    Ok(())
}

fn no_update_is_lost(stores: &[Store]) -> Result<()> {
    let increment = |tx: &Tx| {
        let counter = tx.get::<Thing>("counter")?.unwrap_or_else(|| thing("counter"));
        tx.put(&Thing { count: counter.count + 1, ..counter })
    };
    // The first increment races for a document that does not exist yet. SQLite's one writer cannot race.
    let mut rival = stores.get(1).filter(|store| !store.has_one_writer());
    let raced = usize::from(rival.is_some());
    stores[0].write(|tx| {
        let count = tx.get::<Thing>("counter")?.map_or(0, |counter| counter.count);
        rival.take().map_or(Ok(()), |rival| rival.write(increment))?;
        tx.put(&Thing { count: count + 1, ..thing("counter") })
    })?;
    in_parallel(stores, |_, store| (0..20).for_each(|_| store.write(increment).unwrap()));
    assert_eq!(stores[0].read(|tx| tx.get::<Thing>("counter"))?.unwrap().count as usize, 1 + raced + 20 * stores.len());
    Ok(())
}

/// A limit on a count can be kept only under a lock, as the racing transactions write different rows.
fn locks_exclude(stores: &[Store]) -> Result<()> {
    type Lock = fn(&Tx) -> Result<(), Error>;
    let locks: [(&str, Lock); 3] = [
        ("by name", |tx| tx.lock_name("limit")),
        ("by row", |tx| tx.lock::<Thing>("counter").map(drop)),
        ("by rows", |tx| tx.lock_many::<Thing>(["counter", "absent"])),
    ];
    for (label, lock) in locks {
        in_parallel(stores, |server, store| {
            for round in 1..=10 {
                let admit = |tx: &Tx| {
                    lock(tx)?;
                    tx.lock_shared::<Thing>("late")?.unwrap();
                    let count = tx.count(Thing::BY_LABEL, label)?;
                    let new = Thing {
                        label: label.into(),
                        count: count as u32,
                        ..thing(&format!("{label} {server} {round}"))
                    };
                    tx.insert(&new)
                };
                store.write(admit).unwrap();
            }
        });
        let counts: BTreeSet<_> =
            stores[0].read(|tx| tx.find(Thing::BY_LABEL, label))?.iter().map(|it| it.count).collect();
        assert_eq!(counts.len(), 10 * stores.len(), "two transactions locked {label} saw the same count");
    }
    Ok(())
}

fn each_number_is_given_once(stores: &[Store]) -> Result<()> {
    let take = |tx: &Tx, id: &str| {
        let Some(seat) = tx.free_number(&Thing::SEATS, &[1..=30, 1000..=1009])? else { return Ok(None) };
        tx.insert(&Thing { seat: Some(seat), ..thing(id) }).map(|()| Some(seat))
    };
    let taken = in_parallel(stores, |server, store| {
        (0..41).map_while(|n| store.write(|tx| take(tx, &format!("seat {server} {n}"))).unwrap()).collect::<Vec<_>>()
    });
    let mut taken = taken.concat();
    taken.sort_unstable();
    assert_eq!(taken, (1..=30).chain(1000..=1009).collect::<Vec<_>>());

    // Within one transaction, as seats are offered, taken and given back.
    stores[0].write(|tx| -> isospin_store::Result<()> {
        let free = |except: &[u128]| tx.free_numbers(&Thing::SEATS, &[1..=33], 5, &except.iter().copied().collect());
        assert_eq!((free(&[32])?, free(&[])?), ([31, 33].into(), [31, 32, 33].into()));
        let taker = Thing { seat: Some(32), ..thing("taker") };
        tx.insert(&taker)?;
        assert_eq!((free(&[])?, tx.claimed_numbers(&Thing::SEATS, &[30, 31, 32])?), ([31, 33].into(), [30, 32].into()));
        tx.delete(&taker)?;
        assert_eq!(free(&[])?, [31, 32, 33].into());
        Ok(())
    })?;
    Ok(())
}

fn the_outbox_keeps_order(store: &Store) -> Result<()> {
    for (queue, payload) in [("a", "first"), ("b", "other"), ("a", "second"), ("a", "third")] {
        store.write(|tx| tx.outbox_push(queue, payload))?;
    }
    let oldest = store.read(|tx| tx.outbox_peek("a", 1))?;
    store.write(|tx| tx.outbox_remove(&[oldest[0].seq]))?;
    let left: Vec<_> = store.read(|tx| tx.outbox_peek("a", 9))?.into_iter().map(|row| row.payload).collect();
    assert_eq!((&*oldest[0].payload, left), ("first", vec!["second".to_owned(), "third".to_owned()]));
    Ok(())
}
