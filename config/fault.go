package config

import (
	"errors"
	"maps"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/keel/keel/chaos"
)

// A faultReader makes one kind of fault from the value that follows its name.
type faultReader func(*yaml.Node) (chaos.Fault, error)

func faults() map[string]faultReader {
	return map[string]faultReader{
		"status":  faultOf(parseFinalStatus, chaos.Status),
		"error":   faultOf(parseText, func(text string) chaos.Fault { return chaos.Error(errors.New(text)) }),
		"latency": faultOf(parseDuration, chaos.Latency),
		"cut":     faultOf(parseSize, chaos.Cut),
		"stall":   faultOf(parseSize, chaos.Stall),
		"refuse":  bareFault(chaos.Refuse()),
		"reset":   bareFault(chaos.Reset()),
	}
}

func faultOf[T any](parse func(string) (T, error), build func(T) chaos.Fault) faultReader {
	return func(n *yaml.Node) (chaos.Fault, error) {
		argument, err := scalar(n, parse)
		return build(argument), err
	}
}

func bareFault(fault chaos.Fault) faultReader {
	return func(n *yaml.Node) (chaos.Fault, error) {
		if !isNull(n) {
			return fault, errors.New("takes no value")
		}
		return fault, nil
	}
}

// fault reads one fault, or a list to choose from. Those with a problem are left
// out, so that each is reported once.
func (l *loader) fault(n *yaml.Node) chaos.Fault {
	readers, before := faults(), l.reports
	var choices []chaos.Fault
	for _, item := range items(n) {
		e, ok := l.choice(item, "fault")
		if !ok {
			continue
		}
		if read := readers[fold(e.key)]; read == nil {
			l.report(e.line, "unknown fault %s; %s", quote(e.key), suggest(e.key, slices.Collect(maps.Keys(readers))))
		} else if fault, err := read(e.value); err != nil {
			l.report(e.line, "chaos.fault.%s %v", fold(e.key), err)
		} else {
			choices = append(choices, fault)
		}
	}
	switch {
	case len(choices) == 1:
		return choices[0]
	case len(choices) == 0 && l.reports > before:
		return chaos.Fault{}
	}
	return chaos.OneOf(choices...)
}
