package keel

import (
	"cmp"
	"net/http"

	"github.com/keel/keel/internal/budget"
	"github.com/keel/keel/internal/settings"
	"github.com/keel/keel/internal/state"
	"github.com/keel/keel/internal/table"
)

// A Budget keeps retries or hedges from multiplying the load on a host that is in
// trouble. Each origin has a balance, full at first, and each extra attempt costs
// one. A field that is zero takes the policy's default.
type Budget struct {
	Ratio     float64 // what each call earns
	PerSecond float64 // what time earns
	Off       bool    // no limit
}

func (b Budget) or(defaults Budget) Budget {
	if b.Off {
		return Budget{Off: true}
	}
	return Budget{Ratio: cmp.Or(b.Ratio, defaults.Ratio), PerSecond: cmp.Or(b.PerSecond, defaults.PerSecond)}
}

func (b Budget) check(check *settings.Check) {
	check.Number("Budget.Ratio", b.Ratio)
	check.Number("Budget.PerSecond", b.PerSecond)
}

// accounts has entries only for origins that have needed an extra attempt. The
// balance of any other is full.
type accounts = table.Table[budget.Account]

// A purse applies a Budget to a policy's accounts.
type purse struct {
	accounts *state.Cell[accounts]
	rules    budget.Rules
	off      bool
}

func newPurse(cell *state.Cell[accounts], b Budget, balance float64) purse {
	return purse{cell, budget.Rules{Max: balance, PerCall: b.Ratio, PerSecond: b.PerSecond}, b.Off}
}

func (p *purse) earn(req *http.Request) {
	if all := p.accounts.Peek(); all != nil && !all.Empty() {
		if account := all.Find(table.Origin(req.URL)); account != nil {
			account.Value.Earn(p.rules)
		}
	}
}

func (p *purse) charge(origin table.Key) bool {
	return p.off || p.accounts.Get().Get(origin).Value.Charge(p.rules)
}

func (p *purse) refund(origin table.Key) {
	if !p.off {
		p.accounts.Get().Get(origin).Value.Refund(p.rules)
	}
}

func (p *purse) balances(of *Reporter) []KeyStatus {
	return statusRows(of, p.accounts.Peek(), func(account *table.Entry[budget.Account], row *KeyStatus) {
		row.Budget = &BudgetStatus{Balance: account.Value.Balance(p.rules), Max: p.rules.Max}
	})
}
