package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// scalar parses a single value by what its key takes, whatever type YAML would
// give it: "3" is 3, and 010 is ten.
func scalar[T any](n *yaml.Node, parse func(string) (T, error)) (value T, err error) {
	switch {
	case n.Kind != yaml.ScalarNode:
		return value, errors.New("must be a single value, not a list or a mapping; put text that has brackets in quotes")
	case isNull(n):
		return value, errors.New("has no value")
	}
	return parse(n.Value)
}

func mustBe(text, what string) error { return fmt.Errorf("is %s, but must be %s", quote(text), what) }

func parseText(text string) (string, error) { return text, nil }

func parseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, mustBe(text, "true or false")
}

var leadingNumber = regexp.MustCompile(`^[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?`)

// quantity splits text into a finite number and what follows it, in lower case.
func quantity(text string) (x float64, unit string, ok bool) {
	text = strings.TrimSpace(text)
	digits := leadingNumber.FindString(text)
	x, err := strconv.ParseFloat(strings.ReplaceAll(digits, "_", ""), 64)
	return x, strings.ToLower(strings.TrimSpace(text[len(digits):])), err == nil
}

func parseNumber(text string) (float64, error) {
	x, unit, ok := quantity(text)
	if !ok || unit != "" {
		return 0, mustBe(text, "a number, such as 2 or 1.5")
	}
	return x, nil
}

func parseCount(text string) (int, error) {
	x, err := parseNumber(text)
	switch {
	case err != nil || x != math.Trunc(x):
		return 0, mustBe(text, "a whole number")
	case math.Abs(x) > math.MaxInt32:
		return 0, mustBe(text, "at most "+strconv.Itoa(math.MaxInt32))
	}
	return int(x), nil
}

func parseSeed(text string) (uint64, error) {
	seed, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0, mustBe(text, "a whole number above 0")
	}
	return seed, nil
}

// parseShare reads 0.5 or 50%.
func parseShare(text string) (float64, error) {
	switch x, unit, ok := quantity(text); {
	case ok && unit == "":
		return x, nil
	case ok && unit == "%":
		return x / 100, nil
	}
	return 0, mustBe(text, "a share, such as 0.5 or 50%")
}

// parseRate reads 10, 10/s, 600/min or 3/5s, and returns calls per second.
func parseRate(text string) (float64, error) {
	x, unit, ok := quantity(text)
	if ok && unit == "" {
		return x, nil
	}
	if per, found := strings.CutPrefix(strings.Replace(unit, "per ", "/", 1), "/"); ok && found {
		if _, _, counted := quantity(per); !counted {
			per = "1" + per
		}
		if period, err := parseDuration(per); err == nil && period > 0 {
			return x / period.Seconds(), nil
		}
	}
	return 0, mustBe(text, "a rate, such as 10, 10/s or 600/min")
}

// parseSize reads bytes, as in 512, 64 kB or 4 MiB.
func parseSize(text string) (int64, error) {
	x, unit, ok := quantity(text)
	base := 1000.0
	prefix, binary := strings.CutSuffix(strings.TrimSuffix(unit, "b"), "i")
	if binary {
		base = 1024
	}
	power, known := map[string]float64{"": 0, "k": 1, "m": 2, "g": 3, "t": 4}[prefix]
	size := x * math.Pow(base, power)
	if !ok || !known || power == 0 && (binary || size != math.Trunc(size)) || math.Abs(size) >= math.MaxInt64 {
		return 0, mustBe(text, "a size, such as 512, 64 kB or 4 MiB")
	}
	return int64(math.Round(size)), nil
}

const maxDurationParts = 7 // one for each unit, from days to nanoseconds

var durationPart = regexp.MustCompile(`^([\d.]+) *(\pL+) *`)

// parseDuration reads what time.ParseDuration does, and also spaces, units that
// are spelt out, and days.
func parseDuration(text string) (time.Duration, error) {
	if x, err := parseNumber(text); err == nil && x == 0 {
		return 0, nil
	} else if err == nil {
		return 0, fmt.Errorf("is %s, which has no unit; write it as %[2]vms or %[2]vs", quote(text), x)
	}

	rest, negative := strings.CutPrefix(strings.Join(strings.Fields(strings.ToLower(text)), " "), "-")
	var total time.Duration
	for range maxDurationParts {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			break
		}
		unit, times := durationUnit(part[2])
		d, err := time.ParseDuration(part[1] + unit)
		if err != nil || d > (math.MaxInt64-total)/times {
			break
		}
		if total, rest = total+d*times, rest[len(part[0]):]; rest != "" {
			continue
		}
		if negative {
			total = -total
		}
		return total, nil
	}
	return 0, mustBe(text, "a duration, such as 200ms, 3s or 1m30s")
}

// durationUnit returns word as so many of a unit that time.ParseDuration knows.
func durationUnit(word string) (unit string, times time.Duration) {
	switch strings.TrimSuffix(word, "s") {
	case "msec", "milli", "millisecond":
		return "ms", 1
	case "sec", "second":
		return "s", 1
	case "min", "minute":
		return "m", 1
	case "hr", "hour":
		return "h", 1
	case "d", "day":
		return "h", 24
	}
	return word, 1
}
