package keelredis

import (
	"errors"
	"math"
	"strconv"
	"time"
)

var errReply = errors.New("keelredis: a script's answer cannot be read")

// A reply reads a script's answer word by word. After a fault it yields zeros.
type reply struct {
	words []string
	err   error
}

func (r *reply) more() bool { return len(r.words) > 0 && r.err == nil }

func (r *reply) text() (word string) {
	if !r.more() {
		r.err = errReply
		return ""
	}
	word, r.words = r.words[0], r.words[1:]
	return word
}

// number reads one that is within the integers that Lua holds exactly.
func (r *reply) number() float64 {
	x, err := strconv.ParseFloat(r.text(), 64)
	if err != nil || !(math.Abs(x) <= 1<<53) {
		r.err = errReply
		return 0
	}
	return x
}

func (r *reply) count() int { return int(r.number()) }

func (r *reply) flag() bool { return r.text() == "1" }

func (r *reply) duration() time.Duration { return time.Duration(r.number()) * time.Microsecond }

func (r *reply) time() time.Time { return time.UnixMicro(int64(r.number())) }
