package keel

// State is a circuit's state.
type State int

func (State) String() string { return "" }
