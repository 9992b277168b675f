// Every quantised format.
#pragma once

#include "fp4.cuh"
#include "fp8.cuh"
#include "gguf_linear.cuh"
#include "gguf_tables.cuh"
#include "int4.cuh"
#include "nf4.cuh"
