//! What a run has spent, over all of its attempts, passes, items and calls.

use std::collections::BTreeMap;

use paseo_config::Price;

use super::journal::StepRef;
use super::state::Run;
use crate::adapter::Usage;

/// What spending is counted against: a workflow of the program, or one of its steps.
type AccountKey = (usize, Option<usize>);

#[derive(Debug, Default)]
pub(super) struct Ledger {
    accounts: BTreeMap<AccountKey, Account>,
}

/// Amounts are in billionths of a dollar, so that sums are exact.
#[derive(Debug, Clone, Copy, Default)]
struct Account {
    spent: i64,
    /// What people have allowed beyond the budget.
    extra: i64,
}

fn amount(dollars: f64) -> i64 {
    (dollars * 1e9).round() as i64
}

fn dollars(amount: i64) -> f64 {
    amount as f64 / 1e9
}

/// The tightest budget over a step.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    pub(super) limit: f64,
    pub(super) spent: f64,
    pub(super) left: f64,
}

/// Fills in the cost from the agent's price, and never lets it fall.
pub(super) fn priced(usage: Usage, price: Option<Price>, before: Option<Usage>) -> Usage {
    let by_price =
        price.map(|price| (usage.input_tokens as f64 * price.input + usage.output_tokens as f64 * price.output) / 1e6);
    let costs = [usage.cost_usd.or(by_price), before.and_then(|before| before.cost_usd)];
    Usage { cost_usd: costs.into_iter().flatten().reduce(f64::max), ..usage }
}

impl Run {
    /// The accounts that a step's spending goes to, each with its budget if it has one.
    fn accounts(&self, step: StepRef) -> impl Iterator<Item = (AccountKey, Option<f64>)> {
        let own = (self.frames[step.frame()].workflow, Some(step.index()));
        let workflows = self
            .callers(step.frame())
            .map(|frame| ((frame.workflow, None), self.program.workflows[frame.workflow].limits.budget_usd));
        std::iter::once((own, self.agent_step(step).and_then(|agent| agent.budget_usd))).chain(workflows)
    }

    pub(super) fn charge(&mut self, step: StepRef, before: Option<f64>, now: f64) {
        let more = amount(now).saturating_sub(before.map_or(0, amount));
        for (key, _) in self.accounts(step).collect::<Vec<_>>() {
            let account = self.ledger.accounts.entry(key).or_default();
            account.spent = account.spent.saturating_add(more);
        }
    }

    /// Gives each spent budget over the step its amount once more, counted from what has been spent.
    pub(super) fn extend_budgets(&mut self, step: StepRef) {
        for (key, budget) in self.accounts(step).collect::<Vec<_>>() {
            let account = self.ledger.accounts.entry(key).or_default();
            if budget.is_some_and(|budget| account.spent >= amount(budget).saturating_add(account.extra)) {
                account.extra = account.spent;
            }
        }
    }

    pub(super) fn budget(&self, step: StepRef) -> Option<Budget> {
        let budgets = self.accounts(step).filter_map(|(key, budget)| {
            let Account { spent, extra } = self.ledger.accounts.get(&key).copied().unwrap_or_default();
            let limit = amount(budget?).saturating_add(extra);
            Some(Budget { limit: dollars(limit), spent: dollars(spent), left: dollars(limit.saturating_sub(spent)) })
        });
        budgets.min_by(|a, b| a.left.total_cmp(&b.left))
    }

    /// The dollars that the step may still spend.
    pub(crate) fn budget_left(&self, step: StepRef) -> Option<f64> {
        self.budget(step).map(|budget| budget.left)
    }

    pub(super) fn cost(&self) -> Option<f64> {
        self.ledger.accounts.get(&(0, None)).map(|account| dollars(account.spent))
    }
}
