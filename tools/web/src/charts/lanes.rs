//! A graph drawn beside a list, as tools for version control draw history. Each row is a node, and a node keeps its
//! lane down to the last row that reads from it.

use maud::{Markup, html};

const LANE_PITCH: f64 = 20.0;
/// Lanes get closer rather than take more than this, which leaves room for the text in a narrow window.
const MAX_WIDTH: f64 = 100.0;
const MARGIN: f64 = 8.0;
/// Level with the row's first line of text.
const NODE_Y: f64 = 22.0;

pub struct Lanes {
    /// For each row, the earlier rows that it reads from.
    needs: Vec<Vec<usize>>,
    lane: Vec<usize>,
    /// For each row, the last that reads from it, or else itself.
    last_reader: Vec<usize>,
    count: usize,
}

impl Lanes {
    pub fn new(needs: Vec<Vec<usize>>) -> Self {
        let mut last_reader = Vec::from_iter(0..needs.len());
        for (row, needs) in needs.iter().enumerate() {
            needs.iter().for_each(|&need| last_reader[need] = row);
        }
        let (mut lane, mut busy_until) = (Vec::<usize>::new(), Vec::new());
        for (row, needs) in needs.iter().enumerate() {
            let inherited = needs.iter().filter(|&&need| last_reader[need] == row).map(|&need| lane[need]).min();
            let own = inherited.or(busy_until.iter().position(|&until| until < row)).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(own + 1), 0);
            busy_until[own] = last_reader[row];
            lane.push(own);
        }
        Self { needs, lane, last_reader, count: busy_until.len() }
    }

    /// One row's part of the picture, which stretches to the row's height. `class` colours its node.
    pub fn draw(&self, row: usize, class: &str) -> Markup {
        let gaps = self.count.saturating_sub(1) as f64;
        let pitch = LANE_PITCH.min((MAX_WIDTH - 2.0 * MARGIN) / gaps.max(1.0));
        let x = |row: usize| (MARGIN + pitch * self.lane[row] as f64).round();
        html! {
            svg width=((2.0 * MARGIN + pitch * gaps).round()) height="100%" aria-hidden="true" {
                @for passing in (0..row).filter(|&earlier| self.last_reader[earlier] > row) {
                    line x1=(x(passing)) x2=(x(passing)) y2="100%" {}
                }
                @for &need in &self.needs[row] { path d={ "M" (x(need)) " 0Q" (x(need)) " " (NODE_Y) " " (x(row)) " " (NODE_Y) } {} }
                @if self.last_reader[row] > row { line x1=(x(row)) x2=(x(row)) y1=(NODE_Y) y2="100%" {} }
                circle class=(class) cx=(x(row)) cy=(NODE_Y) r="6" {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_keeps_its_lane_and_no_node_sits_on_a_line_that_passes_it() {
        let lanes = |needs: &[&[usize]]| Lanes::new(needs.iter().map(|needs| needs.to_vec()).collect()).lane;
        assert_eq!(lanes(&[&[], &[0], &[1], &[]]), [0, 0, 0, 0]);
        assert_eq!(lanes(&[&[], &[0], &[0], &[1, 2], &[]]), [0, 1, 0, 0, 0]);
        assert_eq!(lanes(&[&[], &[], &[], &[1, 2], &[], &[0, 3, 4]]), [0, 1, 2, 1, 2, 0]);
    }
}
