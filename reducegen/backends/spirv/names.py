"""The numbers behind the SPIR-V names that the back end uses. A test holds them to `spirv-as`."""

from __future__ import annotations


def _numbered(table: str) -> dict[str, int]:
    return {name: int(number) for name, number in (entry.split("=") for entry in table.split())}


OPCODES = _numbered("""
    OpName=5 OpExtension=10
    OpExtInstImport=11 OpExtInst=12 OpMemoryModel=14 OpEntryPoint=15 OpExecutionMode=16 OpCapability=17
    OpTypeVoid=19 OpTypeBool=20 OpTypeInt=21 OpTypeFloat=22 OpTypeVector=23 OpTypeArray=28 OpTypeRuntimeArray=29
    OpTypeStruct=30 OpTypePointer=32 OpTypeFunction=33 OpConstantTrue=41 OpConstantFalse=42 OpConstant=43
    OpFunction=54 OpFunctionParameter=55 OpFunctionEnd=56 OpFunctionCall=57 OpVariable=59 OpLoad=61 OpStore=62
    OpAccessChain=65 OpDecorate=71 OpMemberDecorate=72 OpCompositeExtract=81 OpCopyObject=83 OpConvertFToU=109
    OpConvertFToS=110 OpConvertSToF=111 OpConvertUToF=112 OpUConvert=113 OpSConvert=114 OpBitcast=124 OpSNegate=126
    OpIAdd=128 OpFAdd=129 OpISub=130 OpFSub=131 OpIMul=132 OpFMul=133 OpUDiv=134 OpSDiv=135 OpFDiv=136 OpUMod=137
    OpLogicalEqual=164 OpLogicalNotEqual=165 OpLogicalOr=166 OpLogicalAnd=167 OpLogicalNot=168 OpSelect=169
    OpIEqual=170 OpINotEqual=171 OpULessThan=176 OpSLessThan=177
    OpShiftRightLogical=194 OpShiftRightArithmetic=195 OpShiftLeftLogical=196 OpBitwiseOr=197 OpBitwiseXor=198
    OpBitwiseAnd=199 OpBitCount=205 OpControlBarrier=224 OpMemoryBarrier=225 OpAtomicLoad=227
    OpAtomicStore=228 OpAtomicExchange=229
    OpAtomicCompareExchange=230 OpAtomicIAdd=234 OpAtomicSMin=236 OpAtomicUMin=237 OpAtomicSMax=238 OpAtomicUMax=239
    OpAtomicAnd=240 OpAtomicOr=241 OpAtomicXor=242 OpPhi=245 OpLoopMerge=246 OpSelectionMerge=247 OpLabel=248
    OpBranch=249 OpBranchConditional=250 OpReturn=253 OpReturnValue=254 OpGroupNonUniformAll=334
    OpGroupNonUniformAny=335 OpGroupNonUniformBallot=339 OpGroupNonUniformShuffle=345
    OpGroupNonUniformShuffleXor=346 OpGroupNonUniformShuffleUp=347 OpGroupNonUniformShuffleDown=348
    OpGroupNonUniformIAdd=349 OpGroupNonUniformSMin=353 OpGroupNonUniformUMin=354 OpGroupNonUniformSMax=356
    OpGroupNonUniformUMax=357 OpGroupNonUniformBitwiseAnd=359 OpGroupNonUniformBitwiseOr=360
    OpGroupNonUniformBitwiseXor=361
""")
CAPABILITIES = _numbered("""
    Shader=1 Float64=10 Int64=11 Int64Atomics=12 Int16=22 Int8=39 GroupNonUniform=61 GroupNonUniformVote=62
    GroupNonUniformArithmetic=63 GroupNonUniformBallot=64 GroupNonUniformShuffle=65
    GroupNonUniformShuffleRelative=66 StorageBuffer16BitAccess=4433 StorageBuffer8BitAccess=4448
    SignedZeroInfNanPreserve=4466 RoundingModeRTE=4467
""")
# Execution modes, storage classes, decorations, built-ins and the like, then the GLSL.std.450 instructions.
ENUMERANTS = _numbered("""
    None=0 LocalSize=17 SignedZeroInfNanPreserve=4461 RoundingModeRTE=4462 Input=1 Workgroup=4 StorageBuffer=12
    Block=2 ArrayStride=6 BuiltIn=11 Coherent=23 NonWritable=24 Binding=33 DescriptorSet=34 Offset=35
    NoContraction=42 NumWorkgroups=24 WorkgroupId=26 SubgroupId=40 SubgroupLocalInvocationId=41 Logical=0 GLSL450=1
    GLCompute=5 Reduce=0 Sin=13 Cos=14 Exp2=29 Log2=30 Sqrt=31 InverseSqrt=32
    FindUMsb=75 MaximallyReconvergesKHR=6023
""")
