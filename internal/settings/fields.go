package settings

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Copy returns a new struct with the exported fields of each of from in turn,
// zero ones aside. All are pointers to one struct type. State is unexported, so
// it stays behind.
func Copy[Pointer any](from ...Pointer) Pointer {
	merged := reflect.New(reflect.TypeOf(from[0]).Elem())
	for _, src := range from {
		for field, value := range reflect.ValueOf(src).Elem().Fields() {
			if field.IsExported() && !value.IsZero() {
				merged.Elem().FieldByIndex(field.Index).Set(value)
			}
		}
	}
	return merged.Interface().(Pointer)
}

// Describe prints the exported fields of options that are not zero, as in
// `Retry{MaxAttempts: 5, When: custom}`.
func Describe[T any](policy string, options *T) string {
	return policy + describe(reflect.ValueOf(options).Elem())
}

func describe(v reflect.Value) string {
	if v.CanInt() && v.Int() == -1 { // the value of both of keel's constants
		if v.Type() == reflect.TypeFor[time.Duration]() {
			return "NoWait"
		}
		return "Unlimited"
	}
	if stringer, ok := reflect.TypeAssert[fmt.Stringer](v); ok && v.Kind() != reflect.Func {
		return stringer.String()
	}
	switch v.Kind() {
	case reflect.Func, reflect.Interface, reflect.Pointer:
		return "custom"
	case reflect.String:
		return fmt.Sprintf("%q", v)
	case reflect.Struct:
		var fields []string
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				fields = append(fields, field.Name+": "+describe(value))
			}
		}
		return "{" + strings.Join(fields, ", ") + "}"
	default:
		return fmt.Sprint(v)
	}
}
