//! The operations that take each row on its own, with no matrix.

use std::cell::RefCell;

use crate::base::math::{self, inverse_rms, rms_norm};
use crate::device::threads::Disjoint;
use crate::device::{Addition, Norm, Processor};

/// About this many floats make a task.
const TASK_FLOATS: usize = 20_000;

thread_local! {
    static NORMED: RefCell<Vec<f32>> = RefCell::default();
}

/// Calls `work` with each row of `targets`, and the index of that row's first float.
#[inline(always)]
fn each_row(
    processor: &Processor,
    targets: &mut [f32],
    width: usize,
    work: impl Fn(&mut [f32], usize) + Sync,
) {
    let (length, per_task) = (targets.len(), TASK_FLOATS.next_multiple_of(width));
    let targets = Disjoint::new(targets);
    processor.run(length.div_ceil(per_task), &|task| {
        let own = task * per_task..length.min((task + 1) * per_task);
        // SAFETY: each task takes its own rows.
        let rows = unsafe { targets.part(own.clone()) }.chunks_mut(width);
        processor.isa.vectorise(
            #[inline(always)]
            || rows.zip(own.step_by(width)).for_each(|(row, start)| work(row, start)),
        );
    });
}

/// Calls `then` with the rows as they are after `norm`.
pub fn with_normed(
    processor: &Processor,
    rows: &[f32],
    norm: Option<Norm>,
    then: impl FnOnce(&[f32]),
) {
    let Some(Norm { weight, eps }) = norm else { return then(rows) };
    let weight = weight.all().host();
    NORMED.with_borrow_mut(|normed| {
        normed.resize(normed.len().max(rows.len()), 0.0);
        let normed = &mut normed[..rows.len()];
        each_row(
            processor,
            normed,
            weight.len(),
            #[inline(always)]
            |row, start| {
                row.copy_from_slice(&rows[start..][..weight.len()]);
                rms_norm(row, weight, eps);
            },
        );
        then(normed);
    });
}

pub fn add(processor: &Processor, rows: &[f32], addition: Addition, results: &mut [f32]) {
    let Addition { norm, replaces, factor } = addition;
    let weight = norm.map(|norm| norm.weight.all().host());
    each_row(
        processor,
        results,
        weight.map_or(TASK_FLOATS, <[f32]>::len),
        #[inline(always)]
        |totals, start| {
            let row = &rows[start..][..totals.len()];
            if replaces {
                totals.fill(0.0);
            }
            let pairs = totals.iter_mut().zip(row);
            match norm.zip(weight) {
                None => pairs.for_each(|(total, value)| *total = (*total + value) * factor),
                Some((norm, weight)) => {
                    let scale = inverse_rms(row, norm.eps);
                    for ((total, value), weight) in pairs.zip(weight) {
                        *total = (*total + value * scale * weight) * factor;
                    }
                }
            }
        },
    );
}

pub fn soft_cap(processor: &Processor, logits: &mut [f32], cap: f32) {
    each_row(
        processor,
        logits,
        TASK_FLOATS,
        #[inline(always)]
        |logits, _| logits.iter_mut().for_each(|logit| *logit = math::soft_cap(*logit, cap)),
    );
}
