//! Joins orders to their customers. A secondary sort puts each customer ahead of their orders, oldest first, so the
//! reduce holds one name in memory however many orders there are.
//!
//! `mapreduce run --program join --input /shop/customers /shop/orders --param customers=/shop/customers
//! --output /joined`
//!
//! Both inputs are CSV without a header: `id,name` and `customer id,day,amount`. The output is `id,name,day,amount`.

use std::path::{Path, PathBuf};

use chunkmill_job::{Emitter, Format, Grouped, Job, Output, Program, Record, Result, Setup, Values};
use serde::{Deserialize, Serialize};

struct Join {
    /// The file or folder of the input that holds the customers.
    customers: PathBuf,
}

#[derive(Serialize, Deserialize)]
enum Row {
    Customer(String),
    Order(String, f64),
}

impl Job for Join {
    /// The customer's id, then the day of the order. A customer has none, and `None` sorts first.
    type Key<'a> = Grouped<u64, Option<&'a str>>;
    type Value = Row;

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.input(Format::Csv).output(Format::Csv).require_reduce();
        Ok(Self { customers: setup.required("customers")? })
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        if Path::new(record.path()).starts_with(&self.customers) {
            let (id, name) = record.row()?;
            out.emit(Grouped { group: id, order: None }, Row::Customer(name));
        } else {
            let (id, day, amount): (u64, String, f64) = record.row()?;
            out.emit(Grouped { group: id, order: Some(&day) }, Row::Order(day.clone(), amount));
        }
        Ok(())
    }

    fn reduce(&mut self, key: Self::Key<'_>, rows: Values<Row>, out: &mut Output) -> Result {
        let mut customer = None;
        for row in rows {
            match (row, &customer) {
                (Row::Customer(name), _) => customer = Some(name),
                (Row::Order(day, amount), Some(name)) => out.write(key.group, (name, day, amount))?,
                (Row::Order(..), None) => out.task().count("join", "orders_without_customer", 1),
            }
        }
        Ok(())
    }
}

fn main() {
    Program::new().job::<Join>("join").main()
}

#[test]
fn joins_orders_to_customers_by_day() {
    let results = chunkmill_job::Trial::of::<Join>()
        .param("customers", "/people")
        .file("/orders/all.csv", "10,2026-03-01,5\n9,2026-02-01,7.5\n4,2026-01-01,1\n10,2026-01-31,20\n")
        .file("/people/all.csv", "10,\"Lovelace, Ada\"\n9,Grace\n11,Edsger\n")
        .run()
        .unwrap();
    let expected =
        "9,Grace,2026-02-01,7.5\n10,\"Lovelace, Ada\",2026-01-31,20.0\n10,\"Lovelace, Ada\",2026-03-01,5.0\n";
    assert_eq!(results.text(), expected);
    assert_eq!(results.counter("join", "orders_without_customer"), 1);
}
