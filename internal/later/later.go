// Package later puts off the cost of a timer, or of watching a context, for the
// few milliseconds in which most calls end anyway.
package later

import (
	"sync"
	"time"

	"github.com/keel/keel/internal/mono"
)

// Delay is the longest that a Task is put off.
const Delay = 10 * time.Millisecond

// A Task is work that is needless if it is withdrawn in time.
type Task interface{ Run() }

// A Ticket is a Task's place in a Batch. The Task embeds it.
type Ticket struct {
	task       Task // nil unless it is in the batch
	prev, next *Ticket
}

// A Batch runs its tasks from one timer. The zero Batch is empty, and a nil one
// puts nothing off.
type Batch struct {
	mu    sync.Mutex
	first *Ticket
	due   bool // the timer is set
}

// Add runs task within Delay, and possibly before it returns.
func (b *Batch) Add(t *Ticket, task Task) {
	if b == nil || !b.add(t, task) {
		task.Run()
	}
}

func (b *Batch) add(t *Ticket, task Task) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.due {
		if mono.Virtual() { // a timer would die with its bubble, and the Batch may not
			return false
		}
		b.due = true
		time.AfterFunc(Delay, b.run)
	}
	t.task, t.next = task, b.first
	if b.first != nil {
		b.first.prev = t
	}
	b.first = t
	return true
}

// Withdraw reports whether it kept t's task from running.
func (b *Batch) Withdraw(t *Ticket) bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.task == nil {
		return false
	}
	if t.prev != nil {
		t.prev.next = t.next
	} else {
		b.first = t.next
	}
	if t.next != nil {
		t.next.prev = t.prev
	}
	*t = Ticket{}
	return true
}

func (b *Batch) run() {
	b.mu.Lock()
	var tasks []Task
	for t := b.first; t != nil; {
		next := t.next
		tasks = append(tasks, t.task)
		*t = Ticket{}
		t = next
	}
	b.first, b.due = nil, false
	b.mu.Unlock()

	for _, task := range tasks {
		task.Run()
	}
}
