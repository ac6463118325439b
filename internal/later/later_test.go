package later_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/keel/keel/internal/later"
)

type task struct {
	later.Ticket
	id  int
	ran chan<- int
}

func (t *task) Run() { t.ran <- t.id }

func TestEachTaskIsEitherWithdrawnOrRun(t *testing.T) {
	var batch later.Batch
	for _, withdrawals := range [][]int{{}, {0}, {4}, {2, 1}, {4, 3, 0}, {0, 1, 2, 3}} {
		ran := make(chan int, 10)
		tasks, due := make([]task, 5), map[int]bool{}
		for i := range tasks {
			tasks[i], due[i] = task{id: i, ran: ran}, true
			batch.Add(&tasks[i].Ticket, &tasks[i])
		}
		for _, i := range withdrawals {
			if batch.Withdraw(&tasks[i].Ticket) {
				delete(due, i)
			}
		}
		for len(due) > 0 {
			id := <-ran
			assert.True(t, due[id], "task %d ran, but was withdrawn or had run", id)
			delete(due, id)
		}
		for i := range tasks {
			assert.False(t, batch.Withdraw(&tasks[i].Ticket))
		}
	}
}

func TestNothingIsPutOffWithoutABatchOrInABubble(t *testing.T) {
	runsAtOnce := func(batch *later.Batch) bool {
		ran := make(chan int, 1)
		job := &task{ran: ran}
		batch.Add(&job.Ticket, job)
		return len(ran) == 1 && !batch.Withdraw(&job.Ticket)
	}
	assert.True(t, runsAtOnce(nil))
	synctest.Test(t, func(t *testing.T) { assert.True(t, runsAtOnce(new(later.Batch))) })
}
